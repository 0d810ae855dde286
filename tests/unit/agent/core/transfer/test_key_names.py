from hypothesis import given
from hypothesis import strategies as st

from agent.core.transfer.key_names import UNSERVED_ON_A_VOLUME, without

NAMES = st.text("a._,$&+=é", min_size=1, max_size=4) | st.just("é" * 126 + ",.x")


@given(st.sets(NAMES, min_size=2))
def test_names_stay_distinct_and_short_and_only_odd_ones_change(names):
    keys = {name: without(UNSERVED_ON_A_VOLUME, name) for name in names}
    assert len(set(keys.values())) == len(names)
    for name, key in keys.items():
        assert set(key).isdisjoint(UNSERVED_ON_A_VOLUME)
        assert (key == name) == set(name).isdisjoint(UNSERVED_ON_A_VOLUME)
        assert len(key.encode()) <= 255
