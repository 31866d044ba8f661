from irgraph.cli import run_program

run_program()
