"""How an object's saved version, which modellers edit, relates to its deployed one, which runs."""


class DeploymentStatus(str):
    """SAP's word from a listing, or empty if no listing has told. Not an enum: SAP has more words than it documents.

    | Status                                                   | The deployed version |
    |----------------------------------------------------------|----------------------|
    | Deployed                                                 | is the saved one     |
    | InFile, our word for a definition in FILES               | is taken to be it    |
    | NotDeployed                                              | does not exist       |
    | ChangesToDeploy, DesignTimeError, PendingDeployment, ... | may be another one   |
    """

    __slots__ = ()

    @property
    def runs_as_saved(self) -> bool:
        return self in (DEPLOYED, IN_FILE)

    @property
    def never_deployed(self) -> bool:
        return self == NOT_DEPLOYED

    @property
    def has_deployed_version(self) -> bool:
        """Whether it is certain that some version runs."""
        return self.runs_as_saved or self == CHANGES_TO_DEPLOY

    @property
    def has_undeployed_changes(self) -> bool:
        return self not in WITHOUT_UNDEPLOYED_CHANGES

    @property
    def awaits_deployment(self) -> bool:
        """Known not to run as saved."""
        return not self.runs_as_saved and self != UNKNOWN_STATUS


UNKNOWN_STATUS = DeploymentStatus("")
DEPLOYED = DeploymentStatus("Deployed")
NOT_DEPLOYED = DeploymentStatus("NotDeployed")
CHANGES_TO_DEPLOY = DeploymentStatus("ChangesToDeploy")
IN_FILE = DeploymentStatus("InFile")
WITHOUT_UNDEPLOYED_CHANGES = (UNKNOWN_STATUS, DEPLOYED, NOT_DEPLOYED, IN_FILE)
