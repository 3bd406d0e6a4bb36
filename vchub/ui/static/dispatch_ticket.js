(config, response) => {
  // Pass the server's ticket or error to streaming_panel.js.
  const event = new CustomEvent("ticket", { detail: response, bubbles: true });
  document.querySelector(`#${config.panelId} .streaming-panel`).dispatchEvent(event);
}
