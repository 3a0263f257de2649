from tillbook.cli.main import app

app(prog_name="tillbook")
