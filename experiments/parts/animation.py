"""Make the README's animation from the video that `ravla demo` writes."""

from argparse import ArgumentParser

import av

LAST = 68  # frames: about two trials

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("video")
    with av.open(parser.parse_args().video) as video:
        first, *rest = [frame.to_image().quantize(96) for frame in list(video.decode(video=0))[-LAST::2]]
    first.save("docs/demo.gif", save_all=True, append_images=rest, duration=100, loop=0, optimize=True)
