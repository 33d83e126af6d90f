"""python -m ttp_lightning.audit --help"""

from ttp_lightning.cli.main import run_command

if __name__ == "__main__":
    run_command("ttp_lightning.commands.audit")
