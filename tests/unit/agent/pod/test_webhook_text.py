from agent.core.notices import MAX_TEXT, Notice


def test_a_long_warning_leaves_room_for_the_others_in_a_chat():
    warnings = [f"Not saved: {'name, ' * 600}. Raise the limit.", "A pipe.", "Killed: " + "x" * 300]
    text = Notice("id", "A", "failed", "stall", "Why.", 1, None, True, warnings).text
    assert MAX_TEXT - 10 < len(text) <= MAX_TEXT
    assert all(part in text for part in ("Why.", "Not saved", "Raise the limit.", *warnings[1:]))
