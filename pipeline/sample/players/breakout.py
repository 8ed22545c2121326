"""Breakout: keep the paddle under the spot where the ball will come down."""

NOOP, FIRE, RIGHT, LEFT = range(4)

PADDLE_X = 72
BALL_X = 99
BALL_Y = 101  # Grows downwards; 0 while the ball waits to be served.

LEFT_WALL, RIGHT_WALL = 57, 199
PADDLE_Y = 176
PADDLE_CENTRE = 8  # From PADDLE_X to the middle of the paddle, in the ball's coordinates.
COAST = 0.3  # The paddle lags the controls: it slides on by this share of its last move.
TOLERANCE = 8
HORIZON = 8  # Steps of the ball's flight to look ahead, at most.


def act(ram: bytes, previous: bytes) -> int:
    if ram[BALL_Y] == 0:
        return FIRE

    target = float(ram[BALL_X])
    fall = ram[BALL_Y] - previous[BALL_Y]
    if fall > 0 and previous[BALL_Y] != 0:
        steps = min(max(PADDLE_Y - ram[BALL_Y], 0) / fall, HORIZON)
        target += steps * (ram[BALL_X] - previous[BALL_X])
        if target < LEFT_WALL:
            target = 2 * LEFT_WALL - target
        elif target > RIGHT_WALL:
            target = 2 * RIGHT_WALL - target

    paddle = ram[PADDLE_X] + PADDLE_CENTRE + COAST * (ram[PADDLE_X] - previous[PADDLE_X])
    if abs(target - paddle) <= TOLERANCE:
        return NOOP
    return RIGHT if target > paddle else LEFT
