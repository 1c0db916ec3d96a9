"""Users' tables: scored rows and starting points in, and exports out.

`sources` makes a DataFrame of what was given, of a CSV file through `sheets` and `decimals`. `columns` names each
column's role, with `tuners` for other libraries' tables. `values` reads the cells, and `rows` keeps those that fit.
`related` ranks the rows of a related run, whose space may differ. `worksheet` is for experiments by hand.
"""
