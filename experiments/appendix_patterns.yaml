title: "Supplement, Figures 3 to 8: target rate (%) of twelve targets, all sources"
layout: targets
gallery: true
target: [jellyfish, lipstick, stove, rapeseed, banjo, anemone_fish,
         parachute, sea_urchin, ipod, buckle, bookcase, sewing_machine]
victims: [densenet121]
rows:
  - label: Ours
    method: ttp
    paper: [90.05, 95.20, 36.86, 49.59, 82.95, 74.45, 95.30, 89.10, 69.86, 77.06, 85.21, 67.26]
