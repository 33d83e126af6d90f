defaults:
  - command_line
  - _self_

generator: ???
images: ???
eps: null
crop: auto
trust: false
precision: auto
device: auto
out: null

hydra:
  help:
    template: |
      Write a perturbed and a clean PNG for each image in a directory.

        python -m ttp_lightning.generate generator=FILE images=DIR out=DIR

      generator  A generator file, ours or the authors', or a directory that holds one
      images     A directory of images, searched at every depth
      eps        The budget in 8-bit levels (the generator's own)
      crop       The side of the written images, which are fitted to it as evaluate fits them
                 (auto: the generator's own size); none keeps every pixel
      trust      true, or the files that may run code when loaded (false)
      precision  auto (bf16 where it is native) or fp32
      device     auto, cpu, cuda or cuda:N
      out        The directory to write (one under outputs/generated/)
