"""External systems (plugins): commands, Python callables and Gradio apps, in child processes."""
