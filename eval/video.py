"""A video of an episode, made by replaying its actions in full colour."""

from pathlib import Path

import av

from datasets_spec.games import FRAME_SKIP
from datasets_spec.support.files import writing
from noisydt.eval.emulator import FULL_COLOUR, Game
from noisydt.eval.episodes import Episode
from noisydt.eval.results import Results

ZOOM = 2


def write_video(file: Path, results: Results, episode: Episode) -> None:
    game, score = Game(results.game, results.protocol_settings, episode.seed, **FULL_COLOUR), 0.0
    title = f"{results.game}, {episode.score:g} points, {results.protocol} protocol"
    with writing(file) as output, av.open(output, "w", format="mp4") as video:
        video.metadata["title"] = f"{title}, trained on sample data" if results.sample else title
        stream = video.add_stream("libx264", 60 // FRAME_SKIP, {"preset": "veryfast"})
        stream.cctx.height, stream.cctx.width = (ZOOM * side for side in game.frame.shape[:2])
        for action in episode.actions:
            game.send(action)
            score += game.receive()
            screen = game.frame.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(screen, format="rgb24")))
        video.mux(stream.encode())
        assert score == episode.score, "the replay took another course than the episode"
