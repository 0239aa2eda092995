from autodiff_fix_cli.main import run

if __name__ == "__main__":
    run()
