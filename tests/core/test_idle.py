"""Work that is done while a job waits for another process."""

from bringup.core.idle import when_idle
from bringup.runtimes.isolation import isolated


def doubled(number, progress):
    return 2 * number


def test_it_is_done_once_and_only_inside_the_block():
    calls = []
    with when_idle(lambda: calls.append("unused")):
        pass
    assert isolated(doubled, 1, timeout_s=60) == 2
    with when_idle(lambda: calls.append("used")):
        assert [isolated(doubled, number, timeout_s=60) for number in (2, 3)] == [4, 6]
    assert calls == ["used"]
