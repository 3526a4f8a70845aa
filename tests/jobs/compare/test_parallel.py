"""Tasks that are shared among forked copies."""

import os
import select

import pytest

from bringup.jobs.compare.collect.parallel import CAN_FORK, forked_map


@pytest.mark.skipif(not CAN_FORK, reason="needs Linux")
@pytest.mark.parametrize("count", [3, 256, 700])
@pytest.mark.parametrize("dies", [False, True])
def test_every_task_is_answered_once_even_if_a_copy_dies_with_it(count, dies):
    parent, (taken, taking) = os.getpid(), os.pipe()

    def work(task):
        if os.getpid() == parent:
            assert select.select([taken], [], [], 60)[0]  # so that a copy has a share
        else:
            os.write(taking, b".")
            if dies:
                os._exit(1)
        return task, os.getpid()

    answers, done = zip(*forked_map(work, range(count), 3), strict=True)
    os.close(taken)
    os.close(taking)
    assert sorted(task for task, _ in answers) == list(range(count))
    assert any(process != parent for _, process in answers) != dies
    assert list(done) == sorted(done) and done[-1] == count
