import signal

from covey.cli.progress import caught_signals


def test_a_signal_sent_to_the_process_and_then_to_its_group_is_one_interrupt():
    with caught_signals() as caught:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert caught == [signal.SIGTERM]
