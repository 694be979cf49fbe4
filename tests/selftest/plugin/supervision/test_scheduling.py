"""Which workers may take a test, by what their hosts have."""

from pytest_hwparity.plugin.supervision.scheduling import Assignment, Need

ABSENT, STAND_IN, HARDWARE = 0, 1, 3


def plan(*workers):
    """Each worker gives a (lock, rank, usable) for each test. The tests come in ladders of two."""
    return Assignment(
        {
            seat: [Need(position // 2 * 2, *need) for position, need in enumerate(needs)]
            for seat, needs in enumerate(workers)
        }
    )


def test_hardware_beats_a_stand_in_which_beats_nothing():
    nothing, stand_in, card = ("", ABSENT, True), ("", STAND_IN, True), ("a/0", HARDWARE, True)
    found = plan([nothing, nothing, nothing], [stand_in, stand_in, nothing], [card, nothing, nothing])
    assert found.takers == [{2}, {1}, {0, 1, 2}]


def test_a_quarantined_card_loses_to_a_sound_one_but_never_hides_behind_a_skip():
    bad, good, nothing = ("a/0", HARDWARE, False), ("b/0", HARDWARE, True), ("", ABSENT, True)
    assert plan([bad, bad], [good, nothing]).takers == [{1}, {0}]


def test_hosts_with_like_cards_share_the_ladders_with_one_worker_each():
    here, there = [("a/0", HARDWARE, True)] * 4, [("b/0", HARDWARE, True)] * 4
    found = plan(here, here, there)
    assert found.takers == [{0, 2}] * 4
    assert list(found.bundle_of.values()) == [[0, 1], [0, 1], [2, 3], [2, 3]]


def test_the_cards_of_one_host_go_to_different_workers_whole():
    needs = [(f"a/{card}", HARDWARE, True) for card in "001100"]
    found = plan(needs, needs)
    assert found.takers == [{0}, {0}, {1}, {1}, {0}, {0}]
    assert found.bundle_of[0] == [0, 1, 4, 5]
