"""The `fusion-search` console script: every command as a subcommand."""

from search.command import guarded, new_app
from search.data import data
from search.launch import launch
from search.models import models
from search.sync import sync

app = new_app()
for command in (launch, data, models, sync):
    app.command()(guarded(command))
