"""The web app. Importing this package does not load Gradio."""
