"""Gradio components and HTML fragments that several tabs share."""
