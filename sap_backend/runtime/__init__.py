"""Projects: tables, knowledge, tools and agents for people who only use data.

Every route starts from a `Visit`, which is one project as one caller may see it.
"""
