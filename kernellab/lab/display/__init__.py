"""How the course shows things: text, colours, cells and sliders."""
