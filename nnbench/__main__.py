from nnbench.cli import main

main(prog_name="nnbench")
