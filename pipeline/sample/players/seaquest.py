"""Seaquest: hunt the nearest enemy, and surface for air with any divers met on the way."""

# Fire is always held, so a heading (across, down) is all there is to choose.
ACTIONS = {
    (0, 0): 1,
    (0, -1): 10,
    (1, 0): 11,
    (-1, 0): 12,
    (0, 1): 13,
    (1, -1): 14,
    (-1, -1): 15,
    (1, 1): 16,
    (-1, 1): 17,
}

PLAYER_X = 70
PLAYER_Y = 97
FACING_LEFT = 86
OXYGEN = 102
DIVERS_HELD = 62
# One byte for each lane, deepest first.
ENEMY_X = 30
ENEMY_SLOTS = 36  # Three bits: which places of a formation, 16 pixels apart, are filled.

LANE_Y = (105, 81, 57, 33)  # The depth at which a torpedo hits each lane.
SCREEN_WIDTH = 160
HOME_X, HOME_Y = 76, 69
NOSE = 4  # Lines up the middles of the submarine and the narrower enemies.
LOW_OXYGEN = 12
FULL_CREW = 6
FIRING_RANGE = 50
CLEARANCE = 24


def _sign(offset: int, tolerance: int) -> int:
    return (offset > tolerance) - (offset < -tolerance)


def act(ram: bytes, previous: bytes) -> int:
    x, y = ram[PLAYER_X], ram[PLAYER_Y]
    enemies = [
        (enemy_x - x - NOSE, lane_y - y)
        for lane, lane_y in enumerate(LANE_Y)
        for slot in range(3)
        if ram[ENEMY_SLOTS + lane] & (4 >> slot)
        and (enemy_x := (ram[ENEMY_X + lane] + 16 * slot) % 256) < SCREEN_WIDTH
    ]
    facing = -1 if ram[FACING_LEFT] else 1
    divers = ram[DIVERS_HELD]

    # Surfacing without a diver costs a life, just as running out of air does.
    if divers == FULL_CREW or (divers > 0 and ram[OXYGEN] < LOW_OXYGEN):
        across, down = 0, -1
    elif enemies:
        dx, dy = min(enemies, key=lambda e: abs(e[0]) + abs(e[1]))
        side = 1 if dx > 0 else -1
        across = side if side != facing or abs(dx) > FIRING_RANGE else 0
        down = _sign(dy, 2)
    else:
        across, down = _sign(HOME_X - x, 8), _sign(HOME_Y - y, 4)

    # Do not climb or dive into an enemy: back away until there is room to shoot.
    for dx, dy in enemies:
        if abs(dx) < CLEARANCE and 6 < dy * down < 20:
            across, down = (-1 if dx > 0 else 1), 0
    return ACTIONS[across, down]
