"""The README's animation, from the video that `ravla demo` writes: `python experiments/animation.py VIDEO`."""

import sys

import av

LAST = 68  # frames: about two trials

with av.open(sys.argv[1]) as video:
    first, *rest = [frame.to_image().quantize(96) for frame in list(video.decode(video=0))[-LAST::2]]
first.save("docs/demo.gif", save_all=True, append_images=rest, duration=100, loop=0, optimize=True)
