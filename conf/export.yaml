# export_options holds the defaults that src/ttp_lightning/config/schema/ declares.
defaults:
  - command_line
  - export_options
  - _self_
