"""Pong: meet the ball with the end of the paddle, which returns it too steeply to catch."""

NOOP, FIRE, UP, DOWN, UP_FIRE, DOWN_FIRE = range(6)

BALL_X = 49
BALL_Y = 54  # Grows downwards; 0 between points.
BALL_SPEED_DOWN = 56  # Both speeds are signed, in pixels per frame.
BALL_SPEED_LEFT = 58
PADDLE_Y = 51

TOP_WALL, BOTTOM_WALL = 44, 207
PADDLE_X = 189
HOME_Y = 116.5  # Where to wait while the ball is heading away.
PADDLE_CENTRE = 7  # From PADDLE_Y to the middle of the paddle, in the ball's coordinates.
COAST = 0.75  # The paddle lags the controls: it slides on by this share of its last move.
TOLERANCE = 11.5  # Half the distance that one press moves the paddle.
HORIZON = 44  # Frames of the ball's flight to look ahead, at most.
AIM_RISING, AIM_FALLING = -8.0, 1.5  # Where to put the paddle's middle, relative to the ball.
SMASH_Y = 140  # Below this line a steep return only beats the opponent if it is also fast.


def _signed(byte: int) -> int:
    return byte - 256 if byte > 127 else byte


def act(ram: bytes, previous: bytes) -> int:
    approach, fall = -_signed(ram[BALL_SPEED_LEFT]), _signed(ram[BALL_SPEED_DOWN])
    paddle = ram[PADDLE_Y] + PADDLE_CENTRE
    slide = ram[PADDLE_Y] - previous[PADDLE_Y]
    target, smash = HOME_Y, False

    if approach > 0 and ram[BALL_Y] != 0:
        target = ram[BALL_Y] + fall * min(max(PADDLE_X - ram[BALL_X], 0) / approach, HORIZON)
        if not TOP_WALL <= target <= BOTTOM_WALL:
            wall = TOP_WALL if target < TOP_WALL else BOTTOM_WALL
            target, fall = 2 * wall - target, -fall
        # Fire speeds the ball up, which pays only if it is slow and will be off the paddle's
        # middle half a step from now.
        off_centre = abs(ram[BALL_Y] + 2 * fall - paddle - 0.4 * slide) > 2
        smash = approach == 1 and target > SMASH_Y and off_centre
        target += AIM_FALLING if fall > 0 else AIM_RISING

    error = target - paddle - COAST * slide
    if abs(error) <= TOLERANCE:
        return FIRE if smash else NOOP
    if error > 0:
        return DOWN_FIRE if smash else DOWN
    return UP_FIRE if smash else UP
