from cardrun.sessions import register

register()
