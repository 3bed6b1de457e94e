import time

from sap_backend.projects.chats import Chats, Owner, Turn

ANN, TURN = Owner("ann", "", "shop", "clerk"), Turn("How many?", "Fifteen.", [], {})
START = time.time()


def on_day(folder, day):
    return Chats(folder, 7, lambda: START + day * 86400)


def is_in_the_file(folder):
    return b"Fifteen" in (folder / "chats/chats.sqlite").read_bytes()


def test_a_clock_that_is_fast_for_a_while_erases_nothing(tmp_path):
    on_day(tmp_path, 0).append("chat", ANN, TURN)
    for wrong_days in [(8, 8.1, 8.2, 8.9), (400,), (8, 9.5)]:
        for day in wrong_days:
            on_day(tmp_path, day).append("other", ANN, Turn("Hello", "Hello", [], {}))
        assert on_day(tmp_path, 1).turns("chat", ANN) == [TURN]


def test_a_turn_stored_under_a_slow_clock_does_not_expire_early(tmp_path):
    on_day(tmp_path, 0).append("earlier", ANN, TURN)
    on_day(tmp_path, -400).append("chat", ANN, TURN)
    assert on_day(tmp_path, 1).turns("chat", ANN) == on_day(tmp_path, 1).turns("earlier", ANN) == [TURN]


def test_an_expired_chat_closes_at_once_and_leaves_the_file_two_days_later(tmp_path):
    on_day(tmp_path, 0).append("chat", ANN, TURN)
    for day, is_kept in [(7.1, True), (8.2, True), (9.3, False)]:
        assert on_day(tmp_path, day).turns("chat", ANN) == []
        assert is_in_the_file(tmp_path) == is_kept


def test_a_turn_stored_under_a_fast_clock_is_not_kept_for_ever(tmp_path):
    on_day(tmp_path, 4000).append("chat", ANN, TURN)
    open_on = [day for day in range(20) if on_day(tmp_path, day * 1.01).turns("chat", ANN)]
    assert open_on == list(range(9))
    assert not is_in_the_file(tmp_path)


def test_chats_expire_on_time_again_after_a_fast_clock_in_a_store_used_daily(tmp_path):
    on_day(tmp_path, 4000).append("wrong", ANN, TURN)
    for day in range(12):
        on_day(tmp_path, day * 1.01).append(f"chat {day}", ANN, TURN)
    assert on_day(tmp_path, 18).turns("chat 11", ANN) == [TURN]
    assert on_day(tmp_path, 18.2).turns("chat 11", ANN) == []
