from hone_ray.cli.main import main

main(prog_name="hone-ray")
