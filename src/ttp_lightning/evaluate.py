"""python -m ttp_lightning.evaluate --help"""

from ttp_lightning.cli.main import run_command

if __name__ == "__main__":
    run_command("ttp_lightning.commands.evaluate", has_job_check=True)
