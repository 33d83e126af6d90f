# audit_options holds the defaults that src/ttp_lightning/config/schema/ declares.
defaults:
  - command_line
  - audit_options
  - _self_
