"""Figures that HERMES (KDD 2026) states in its tables or text, as (F1, NRMSE). None is read off a plot."""

TWO_SNAPSHOTS = {  # Table 2
    "ba-si": (0.9012, 0.1284),
    "er-si": (0.9011, 0.1269),
    "oregon2-si": (0.8964, 0.1380),
    "prost-si": (0.9056, 0.1308),
    "farmers-si": (0.8980, 0.1491),
    "pol-si": (0.8487, 0.1823),
    "ba-sir": (0.8640, 0.1509),
    "er-sir": (0.8657, 0.1307),
    "oregon2-sir": (0.8719, 0.1874),
    "prost-sir": (0.8609, 0.1737),
    "covid-sir": (0.7819, 0.1589),
    "heb-sir": (0.8356, 0.1223),
}
BEST = TWO_SNAPSHOTS | {  # each score's best in Table 2, over its nine methods
    "oregon2-si": (0.8964, 0.1328),  # HERMES, SPIN
    "farmers-si": (0.9043, 0.1268),  # GRIN
    "pol-si": (0.8487, 0.1752),  # HERMES, GRIN
    "ba-sir": (0.8640, 0.0981),  # HERMES, GRIN
    "er-sir": (0.8657, 0.0962),  # HERMES, GRIN
    "oregon2-sir": (0.8719, 0.1034),  # HERMES, GRIN
    "prost-sir": (0.8609, 0.1690),  # HERMES, DITTO
}
ONE_SNAPSHOT = {  # DITTO's row of Table 2
    "ba-si": (0.8384, 0.2139),
    "er-si": (0.8269, 0.2225),
    "oregon2-si": (0.8280, 0.2289),
    "prost-si": (0.8327, 0.2317),
    "farmers-si": (0.8206, 0.2142),
    "pol-si": (0.7471, 0.2903),
    "ba-sir": (0.7783, 0.1633),
    "er-sir": (0.7734, 0.1679),
    "oregon2-sir": (0.7928, 0.1707),
    "prost-sir": (0.7929, 0.1690),
    "covid-sir": (0.6240, 0.2637),
    "heb-sir": (0.6411, 0.2983),
}
SPAN = {("ba-sir", 10): (0.8610, 0.1577)}  # Section 5.3
SNAPSHOTS = {("er-sir", 2): (0.8679, 0.1317), ("er-sir", 5): (0.9423, 0.0868)}  # Section 5.4, which names no set
TRAINING = {("farmers-si", 0): (0.8399, 0.1888), ("farmers-si", 400): (0.8979, 0.1510)}  # Section 5.6
STITCHED = {  # DITTO-seg in Table 4
    "ba-si": (0.8810, 0.1565),
    "er-si": (0.8631, 0.1483),
    "ba-sir": (0.8121, 0.1116),
    "er-sir": (0.8115, 0.1080),
}
MCMC = {  # Table 5: the two means, then their standard deviations
    ("ba-sir", 25): (0.8626, 0.1504, 0.0006, 0.0028),
    ("ba-sir", 50): (0.8625, 0.1494, 0.0009, 0.0030),
    ("ba-sir", 100): (0.8634, 0.1503, 0.0010, 0.0021),
    ("ba-sir", 200): (0.8632, 0.1510, 0.0007, 0.0029),
    ("er-sir", 25): (0.8682, 0.1296, 0.0009, 0.0014),
    ("er-sir", 50): (0.8679, 0.1293, 0.0008, 0.0014),
    ("er-sir", 100): (0.8685, 0.1303, 0.0010, 0.0027),
    ("er-sir", 200): (0.8686, 0.1307, 0.0008, 0.0023),
}
SOURCES = {  # the ends of the ranges in Table 6
    ("ba-si", "worst"): (0.8994, 0.1304),
    ("ba-si", "best"): (0.9032, 0.1285),
    ("er-si", "worst"): (0.8970, 0.1309),
    ("er-si", "best"): (0.9025, 0.1267),
    ("ba-sir", "worst"): (0.8616, 0.1558),
    ("ba-sir", "best"): (0.8653, 0.1433),
    ("er-sir", "worst"): (0.8659, 0.1336),
    ("er-sir", "best"): (0.8699, 0.1240),
}

TRUE_RATES = {
    f"{graph}-{model}": {"infection": 0.1} | ({"recovery": recovery} if model == "sir" else {})
    for graph, recovery in (("ba", 0.1), ("er", 0.1), ("oregon2", 0.05), ("prost", 0.05))
    for model in ("si", "sir")
}
"""The rates under which DITTO's authors simulated eight of the sets."""
