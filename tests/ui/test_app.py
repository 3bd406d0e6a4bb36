"""The settings that `gr.mount_gradio_app` cannot take as arguments."""

from vchub.ui.app import MAX_QUEUED_EVENTS, SPARE_THREAD_COUNT, VchubBlocks
from vchub.ui.server.limits import PUBLIC_LIMITS


def test_event_queue_is_bounded_and_has_a_thread_for_each_waiting_job():
    with VchubBlocks(PUBLIC_LIMITS) as app:
        pass
    assert app._queue.max_size == MAX_QUEUED_EVENTS
    assert app._queue.max_thread_count == app.max_threads
    assert app.max_threads == PUBLIC_LIMITS.queue + SPARE_THREAD_COUNT
    assert not app.api_open
