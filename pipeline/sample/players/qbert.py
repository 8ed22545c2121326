"""Q*bert: hop towards the nearest unfinished cube, keeping clear of enemies."""

# The joystick is turned by 45 degrees. Each action's hop, as (rows down, columns right).
HOPS = {2: (-1, 1), 3: (1, 1), 4: (-1, -1), 5: (1, -1)}
NOOP = 0

ROUND = 99
PLAYER_COLUMN = 35  # Where the hop in progress will land.
PLAYER_Y = 67
SNAKE_ROW = 39  # 255 until the snake hatches.
SNAKE_COLUMN = 69
# One byte for each row below the top.
BALL_COLUMN = 75
BALL_SPRITE = 92
# The colour of each row's leftmost cube; the rest follow two bytes apart.
ROW_COLOURS = (21, 52, 83, 98, 1, 32)

TOP_Y, ROW_HEIGHT, TOP_COLUMN = 25, 28, 5
PURPLE_BALL = (0, 17)  # Its two sprites; the green creatures are harmless.
# The colour to paint in each round of the first level. The player does not know the later
# levels, so it soon runs out of lives there.
TARGET_COLOURS = (26, 148, 4, 26)

Cube = tuple[int, int]  # Row and column.

CUBE_COLOUR = {
    (row, TOP_COLUMN - row + 2 * i): address + 2 * i
    for row, address in enumerate(ROW_COLOURS)
    for i in range(row + 1)
}


def _distance(a: Cube, b: Cube) -> int:
    return max(abs(a[0] - b[0]), abs(a[1] - b[1]))


def act(ram: bytes, previous: bytes) -> int:
    # A column only has cubes on every other row, which settles the row even in mid-hop.
    column = ram[PLAYER_COLUMN]
    parity = (column - TOP_COLUMN) % 2
    row = parity + 2 * round(((ram[PLAYER_Y] - TOP_Y) / ROW_HEIGHT - parity) / 2)

    target = TARGET_COLOURS[ram[ROUND] % len(TARGET_COLOURS)]
    todo = [c for c, a in CUBE_COLOUR.items() if ram[a] != target and c != (row, column)]
    enemies = [
        (i + 1, ram[BALL_COLUMN + i]) for i in range(5) if ram[BALL_SPRITE + i] in PURPLE_BALL
    ]
    if ram[SNAKE_ROW] != 255:
        enemies.append((ram[SNAKE_ROW], ram[SNAKE_COLUMN]))

    # Safety first, then progress; ties go downhill.
    costs = {}
    for action, (down, right) in HOPS.items():
        cube = (row + down, column + right)
        if cube in CUBE_COLOUR:
            danger = max(0, 2 - min((_distance(cube, e) for e in enemies), default=2))
            costs[action] = (danger, min((_distance(cube, c) for c in todo), default=0), -down)
    return min(costs, key=costs.__getitem__, default=NOOP)
