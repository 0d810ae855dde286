"""What each chat service is sent."""

from agent.core.notices import Notice, format_of, request_for


def test_each_service_gets_its_own_shape_and_a_name_pings_nobody():
    notice = Notice("id", "<!channel> @everyone", "failed", "stall", "Why.", 143, 1.5, True)
    text = "<!channel> @everyone failed (stall), cost $1.50. Run id. Why."
    urls = ("https://hooks.slack.com/x", "https://discord.com/api/webhooks/x", "https://ntfy.sh/x")
    slack, discord, ntfy = (request_for(notice, format_of(url)) for url in urls)
    assert slack["json"]["text"] == text.replace("<", "&lt;").replace(">", "&gt;")
    assert discord["json"] == {"content": text, "allowed_mentions": {"parse": []}}
    assert ntfy == {"data": text.encode()}
