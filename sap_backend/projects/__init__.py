"""Projects: tables, knowledge, tools and agents for people who only use data.

Every route starts from a `ProjectAccess`, which is one project as one caller may see it.
"""
