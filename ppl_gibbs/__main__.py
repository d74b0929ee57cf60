from ppl_gibbs.cli import main

if __name__ == "__main__":
    main()
