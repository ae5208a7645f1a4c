from subfloor.cli.main import run

run()
