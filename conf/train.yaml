# train_options holds the defaults that src/ttp_lightning/config/schema/ declares.
defaults:
  - command_line
  - train_options
  - _self_
