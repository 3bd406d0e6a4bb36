"""The Gradio app: its page, its ASGI application and `serve`."""

import contextlib
import logging
import os
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from typing import Any, Self, override

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.middleware import Middleware
from starlette.routing import BaseRoute

from vchub.errors import VchubError
from vchub.evaluation.reports.html import STYLESHEET_PATH
from vchub.listening.filesystem import is_running_on_space
from vchub.registry import find_card
from vchub.tasks import Task
from vchub.ui.components.markup import STATIC_DIRECTORY, read_static_file
from vchub.ui.server.limits import BYTES_PER_MB, Limits, load_limits
from vchub.ui.server.listening_service import ListeningService, get_test_url_path
from vchub.ui.server.middleware import RequestGuardMiddleware
from vchub.ui.server.network import bind_socket
from vchub.ui.server.state import AppState, open_app_state
from vchub.ui.server.websocket import MAX_MESSAGE_BYTES, StreamingEndpoint
from vchub.ui.tabs.convert import ConvertTab
from vchub.ui.tabs.emotion import EmotionTab
from vchub.ui.tabs.evaluate import EvaluateTab
from vchub.ui.tabs.leaderboard import LeaderboardCatalog, LeaderboardTab
from vchub.ui.tabs.listening import ListenTab
from vchub.ui.tabs.streaming import StreamingTab
from vchub.ui.tabs.synthesis import SynthesisTab
from vchub.ui.tabs.text_guided import TextGuidedTab
from vchub.utils.files import StrPath
from vchub.utils.model_cache import MODEL_CACHE
from vchub.utils.strings import format_duration

logger = logging.getLogger(__name__)

type Credentials = tuple[str, str]  # User name and password.

LOGIN_VARIABLE = "VCHUB_LOGIN"
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
MAX_PORT = 65535
# A Hugging Face Space's proxies, whose X-Forwarded-For header identifies the client.
SPACE_PROXY_NETWORKS = "127.0.0.1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16"
SPARE_THREAD_COUNT = 24  # Each queued job occupies a Gradio thread. These serve other events.
MAX_QUEUED_EVENTS = 200
MAX_SESSIONS = 500
POLL_INTERVAL_SECONDS = 0.01
SHUTDOWN_TIMEOUT_SECONDS = 0.5

THEME = gr.themes.Default(
    primary_hue="teal",
    neutral_hue="slate",
    radius_size="lg",
    font=["system-ui", "-apple-system", "Segoe UI", "Roboto", "sans-serif"],
    font_mono=["ui-monospace", "Consolas", "monospace"],
).set(
    body_text_color_subdued="*neutral_500",
    checkbox_border_color="*neutral_400",
    checkbox_border_color_dark="*neutral_500",
    button_primary_background_fill="*primary_700",
    button_primary_background_fill_hover="*primary_600",
    button_primary_background_fill_dark="*primary_700",
)


class VchubBlocks(gr.Blocks):
    """A `gr.Blocks` with the settings for which `gr.mount_gradio_app` has no parameter."""

    exited = False  # Gradio first sets it on entering the `with` block.

    def __init__(self, limits: Limits) -> None:
        self._thread_count = int(limits.queue) + SPARE_THREAD_COUNT
        super().__init__(title="vchub", analytics_enabled=False)
        self.api_open = False
        self.state_session_capacity = MAX_SESSIONS
        self.space_id = None  # On a Space, the page would otherwise load third-party scripts.

    @override
    def queue(self, *args: Any, **kwargs: Any) -> Self:
        # `Blocks.__init__` calls this. A later call would rebuild every route, delaying start-up.
        self.max_threads = self._thread_count
        return super().queue(max_size=MAX_QUEUED_EVENTS)

    @override
    def get_config_file(self) -> Any:
        # Leaving the `with` block serializes every component twice. Mounting replaces that result.
        return super().get_config_file() if self.exited else {}


def build_app(
    state: AppState,
    streaming_endpoint: StreamingEndpoint,
    listening_service: ListeningService,
    run_directories: Sequence[StrPath] = (),
) -> gr.Blocks:
    """Build the page and its event handlers, without importing torch."""
    catalog = LeaderboardCatalog(run_directories, listening_service.add_arena_results)
    with VchubBlocks(state.limits) as app:
        gr.HTML(read_static_file("header.html").format(logo=read_static_file("logo.svg")))
        with gr.Tab("Convert"):
            ConvertTab(app, state)
        with gr.Tab("Streaming"):
            StreamingTab(app, state, streaming_endpoint)
        with gr.Tab("Text-guided"):
            TextGuidedTab(app, state)
        with gr.Tab("Emotion"):
            EmotionTab(app, state)
        with gr.Tab("Speak and Sing"):
            SynthesisTab(app, state)
        with gr.Tab("Evaluate"):
            evaluate_tab = EvaluateTab(app, state)
        with gr.Tab("Leaderboard") as tab:
            leaderboard_tab = LeaderboardTab(app, state, tab, catalog)
        with gr.Tab("Listen"):
            ListenTab(app, state, listening_service)
        evaluate_tab.connect_leaderboard(leaderboard_tab)
        gr.HTML(_render_terms(state.limits))
    return app


def serve(
    host: str = "127.0.0.1",
    port: int | None = None,
    device: str = "auto",
    browser: bool = False,
    results: Sequence[StrPath] = (),
    memory_gb: float | None = None,
    tests: Sequence[StrPath] = (),
    records: StrPath | None = None,
    public: bool | None = None,
) -> None:
    """Run the app until it is interrupted.

    Args:
        host: The address to listen on.
        port: The TCP port. By default, the first free one from 7860.
        device: The torch device for the models, or "auto".
        browser: Whether to open the page in a browser.
        results: Run directories to show on the Leaderboard tab.
        memory_gb: The memory budget for loaded models.
        tests: Listening test directories to show on the Listen tab.
        records: A directory that receives a copy of each vote.
        public: Whether to hide saved voices and apply the public limits and rate limits. By
            default, true if other computers can reach the app or `VCHUB_LOGIN` is set.

    Raises:
        VchubError: An argument or environment variable is invalid, or the port is unavailable.
    """
    if device not in ("auto", "cpu"):
        from vchub.nn.devices import select_device  # Imports torch.

        select_device(device)
    if memory_gb is not None:
        MODEL_CACHE.set_budget_gb(memory_gb)
    MODEL_CACHE.get_budget_bytes()  # Validates VCHUB_MEMORY_GB before the first job.
    credentials = _read_credentials()
    if port is not None and not 1 <= port <= MAX_PORT:
        raise VchubError(f"Cannot serve on port {port}: ports run from 1 to {MAX_PORT}.")
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    # A login implies other users, who can reach a loopback address through a proxy.
    is_shared = host not in LOOPBACK_HOSTS or is_running_on_space() or credentials is not None
    is_public = is_shared if public is None else public
    is_local_only = public is None and not is_shared

    with open_app_state(load_limits(is_public), device) as state:
        listening_service = ListeningService(
            tests,
            records,
            is_private=not is_public,
            has_login=credentials is not None,
            max_system_pairs=state.limits.vote_pairs,
        )
        streaming_endpoint = StreamingEndpoint(state)
        app = build_app(state, streaming_endpoint, listening_service, results)
        routes = [streaming_endpoint.route, *listening_service.routes]
        asgi_app = _create_asgi_app(app, state, routes, credentials, is_local_only)
        with (
            bind_socket(host, port) as server_socket,
            _run_server(asgi_app, server_socket) as thread,
        ):
            url_host = "localhost" if host == "0.0.0.0" else host
            url = f"http://{url_host}:{server_socket.getsockname()[1]}/"
            _print_urls(url, listening_service)
            threading.Thread(target=_preload_default_model, args=[state], daemon=True).start()
            if browser:  # Some browsers' commands return only when the browser is closed.
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            with contextlib.suppress(KeyboardInterrupt):
                while thread.is_alive():
                    time.sleep(SHUTDOWN_TIMEOUT_SECONDS)  # Unlike a join, interruptible on Windows.


def _render_terms(limits: Limits) -> str:
    text = "Use only voices that you have the right to use."
    if limits.is_public:
        text += (
            f" Recordings can be up to {format_duration(limits.recording_seconds)} and"
            f" {limits.upload_mb} MB, and texts {limits.text_characters:,} characters."
            f" Uploads and results are deleted after {format_duration(limits.retention_seconds)}."
        )
    return f'<p class="footnote" id="terms">{text}</p>'


def _read_credentials() -> Credentials | None:
    login = os.environ.get(LOGIN_VARIABLE, "")
    if not login:
        return None
    username, _, password = login.partition(":")
    if not (username and password):
        raise VchubError(f"{LOGIN_VARIABLE} must have the form name:password.")
    return username, password


def _create_asgi_app(
    app: gr.Blocks,
    state: AppState,
    routes: list[BaseRoute],
    credentials: Credentials | None,
    is_local_only: bool,
) -> FastAPI:
    """Mount `app`. The routes go on Gradio's own application, which holds the login sessions."""
    middleware = Middleware(RequestGuardMiddleware, state=state, is_local_only=is_local_only)
    return gr.mount_gradio_app(
        FastAPI(openapi_url=None),
        app,
        path="/",
        app_kwargs={"routes": routes, "middleware": [middleware]},
        auth=credentials,
        theme=THEME,
        css_paths=[STATIC_DIRECTORY / "app.css", STYLESHEET_PATH],
        favicon_path=str(STATIC_DIRECTORY / "logo.svg"),
        footer_links=[],
        max_file_size=int(state.limits.upload_mb * BYTES_PER_MB),
        show_error=False,  # An unexpected exception's text may contain server paths.
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
    )


@contextlib.contextmanager
def _run_server(asgi_app: FastAPI, server_socket: socket.socket) -> Iterator[threading.Thread]:
    """Run Uvicorn in a thread. `Blocks.launch` has no parameters for the WebSocket's limits."""
    trusted_proxies = SPACE_PROXY_NETWORKS if is_running_on_space() else None
    config = uvicorn.Config(
        asgi_app,
        log_level="warning",
        forwarded_allow_ips=os.environ.get("FORWARDED_ALLOW_IPS", trusted_proxies),
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[server_socket]], daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise VchubError("The web server failed to start; the log above has the details.")
            time.sleep(POLL_INTERVAL_SECONDS)
        yield thread
    finally:
        server.should_exit = True
        thread.join(SHUTDOWN_TIMEOUT_SECONDS)  # An open page never closes its connection.


def _print_urls(url: str, listening_service: ListeningService) -> None:
    print(f"vchub is at {url} (Ctrl+C stops it)", flush=True)
    for manager in listening_service.served_managers:
        test_url = url + get_test_url_path(manager.test.id)
        print(f"The listeners of {manager.test.title} go to {test_url}", flush=True)


def _preload_default_model(state: AppState) -> None:
    """Import torch and load the default system while the user is still choosing files."""
    try:
        from vchub.api.engine import load_engine
        from vchub.models.content_encoder import load_content_encoder
        from vchub.nn.devices import select_device
    finally:
        state.torch_imported.set()
    try:
        load_engine(find_card(Task.ZERO_SHOT.spec.default_system), None, state.device)
        load_content_encoder(select_device(state.device))
    except VchubError as error:  # The first conversion raises it again, and shows it.
        logger.info("The default model was not preloaded: %s", error)
