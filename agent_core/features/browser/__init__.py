"""A browser in a sandbox. `driver` and `outline` run inside it, where no other module exists."""
