// Reports a click on a score to the server. Gradio provides `element` and `trigger`.

element.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-metric]");
  if (button) trigger("click", { system: button.dataset.system, metric: button.dataset.metric });
});
