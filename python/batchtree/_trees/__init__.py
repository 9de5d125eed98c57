"""Work on nested containers of arrays, whatever their class."""
