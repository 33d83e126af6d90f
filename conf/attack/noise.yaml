# The noise control: adds +eps or -eps at random to each channel of each pixel.
_target_: ttp_lightning.attacks.noise.RandomSigns
name: noise
