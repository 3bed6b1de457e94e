from mcp_frontend.cli import main

main(prog_name="datasphere-mcp")
