defaults:
  - command_line
  - attack: null
  - logger: local
  - _self_

generators: null
victims: [densenet121]
defenses: [none]
eps: null
protocol: all_source
target: null
discriminator: null
noise_control: true
examples: 4
per_image: false
fail_above: null
seed: 0
trust: false
precision: auto
device: auto
out: outputs/evaluation

data:
  root: null
  source: null
  target: null
  val: null
  limit: null
  batch_size: null
  size: null
  labels: auto
  crop: auto

trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1

hydra:
  help:
    template: |
      Measure how often classifiers take perturbed images for the target.

        python -m ttp_lightning.evaluate generators=outputs/ data.root=/data/imagenet
        python -m ttp_lightning.evaluate generators=netG_res50_IN_19_555.pth data.val=photos/ eps=[16,32]
        python -m ttp_lightning.evaluate attack=mim target=paper10 defenses=[none,jpeg] data.root=/data/imagenet

      generators       A file, a folder to search, or a list of those; ours or the authors'
      attack           pgd, mim, dim, dim_ti, po_trip, aa, fda_fd, fda_n, sgm, sgm_linbp, logit, cfm
                       or noise. attack.steps=N and the like change it; --cfg job shows all
      defenses         Any of none (default), jpeg, jpeg_dnn, median, nrp and nrp_resg
      victims          Models to score ([densenet121]): the paper's names, any timm name.tag, a model
                       card (FILE.yaml), or hf:ID for a Hugging Face classifier
      eps              Budgets in 8-bit levels (each generator's own; 16 for an attack)
      protocol         all_source (default), or subset_source: only the paper's ten classes
      data.root        ImageNet, with val/. With no data, three starter photos give a sample check
      data.val         A folder of images, in place of data.root
      data.target      Images of the target class for aa and fda_*; data.source gives fda_* others
      data.limit       Score a seeded sample of this many images; seed chooses it (0)
      data.batch_size  (8 on a CPU, 64 on a GPU)
      data.size        The side that images are cropped to (224, or the size in the source model's card)
      data.crop        How images are fitted to that side: auto, center or resize
      data.labels      auto, or ignore to score the images without their labels
      noise_control    Also score random noise of each budget (true)
      examples         How many images of each result the report shows (4)
      per_image        true writes each image's predictions to per_image.csv (false)
      fail_above       Exit with status 3 if any target rate is above this, such as 5%
      target           What an attack aims at. Of generators, scores only these, and gives the
                       target of a file that does not say
      discriminator    The model that an attack uses (resnet50), or that such a file was trained on
      trust            true, or the models and files that may run code when loaded (false)
      precision        auto (bf16 where it is native) or fp32
      device           auto, cpu, cuda or cuda:N
      trainer.devices  Share the images among this many devices; trainer.num_nodes too
      logger           local (default) or wandb
      out              The folder for results.jsonl, which gains the records, and for this
                       command's report.html (outputs/evaluation)
