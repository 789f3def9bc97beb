"""What people read: HTML, Markdown and the terminal."""
