"""From retrieved segments to actions: compare the scenes, re-aim the chunks, and let a flow refine them."""
