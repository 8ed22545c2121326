"""A video of an episode, made by replaying its actions in full colour."""

from pathlib import Path

import av

from datasets_spec.games import FRAME_SKIP
from datasets_spec.support.places import Place
from noisydt.eval.emulator import FULL_COLOUR, Game
from noisydt.eval.episodes import Episode
from noisydt.eval.protocols import Protocol

ZOOM = 2


def write_video(file: Path, name: str, protocol: Protocol, episode: Episode, title: str) -> None:
    game, score = Game(name, protocol, episode.seed, **FULL_COLOUR), 0.0
    with Place.at(file).writing() as output, av.open(output, "w", format="mp4") as video:
        video.metadata["title"] = title
        stream = video.add_stream("libx264", 60 // FRAME_SKIP, {"preset": "veryfast"})
        stream.height, stream.width = (ZOOM * side for side in game.frame.shape[:2])
        for action in episode.actions:
            game.send(action)
            score += game.receive()
            screen = game.frame.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(screen, format="rgb24")))
        video.mux(stream.encode())
        assert score == episode.score, "the replay took another course than the episode"
