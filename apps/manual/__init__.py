"""The manual, served in the site from the Markdown files in docs/."""
