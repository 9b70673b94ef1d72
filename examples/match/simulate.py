"""Writes a simulated match into a folder: the club's database, and two devices' files for each player."""

import random
import sqlite3
import sys
from pathlib import Path

PLAYERS = [(4, "Aoife", 196), (7, "Maya", 188), (9, "Noor", 201), (11, "Sarah", 192)]
HALVES = [range(15 * 60, 60 * 60), range(75 * 60, 120 * 60)]
SECONDS = 125 * 60
# The foot pods' clocks are this far ahead.
POD_ERROR = 12

folder = Path(sys.argv[1])
(folder / "belts").mkdir(parents=True)
(folder / "pods").mkdir()
with sqlite3.connect(folder / "club.db") as club:
    club.execute("CREATE TABLE player (number integer PRIMARY KEY, name text, max_heart_rate integer)")
    club.executemany("INSERT INTO player VALUES (?, ?, ?)", PLAYERS)

for number, _, maximum in PLAYERS:
    rng = random.Random(number)
    speeds, rates = [], []
    speed, effort = 0.0, 0.45
    for second in range(SECONDS):
        playing = any(second in half for half in HALVES)
        if second % 20 == 0:
            pace = (4 + 17 * rng.random()) * (1 - second / SECONDS / 8) if playing else 5 * rng.random()
        speed += (pace - speed) / 3
        effort += (min(0.5 + speed / 35, 1) - effort) / 45
        speeds.append(f"{speed / 3.6:.2f}")
        rates.append(str(round(effort * maximum)))
    belt = ["[Params]", "Version=106", "SMode=000000000", "Date=20240504", "StartTime=14:45:00.0", "Interval=5"]
    (folder / "belts" / f"{number}.hrm").write_text("\n".join([*belt, "", "[HRData]", *rates[::5], ""]))
    pod = [f"started: 2024-05-04 14:45:{POD_ERROR}", "speed (m/s)"]
    (folder / "pods" / f"{number}.txt").write_text("\n".join([*pod, *speeds, ""]))
