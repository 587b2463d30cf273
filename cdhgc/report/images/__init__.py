"""One session's images, drawn with numpy and Pillow so that a subject costs under a second."""
