"""What people read: the report as HTML, as Markdown and in the terminal."""
